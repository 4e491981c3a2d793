"""A folder for each kind of simulator. A new one subclasses `base.Simulator`, and is listed in `envs/catalog.py`."""
