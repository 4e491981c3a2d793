"""The web page of `joyride dashboard`: its server, and in static/ what runs in the browser."""
