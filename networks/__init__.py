"""Plain torch modules. `kernels` holds faster CPU forms of some, behind `accelerate(network)`."""
