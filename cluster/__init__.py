"""Where workers run: in this process, on a private Ray or on a cluster. Only this folder imports Ray."""
