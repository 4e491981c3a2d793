"""Any environment with Gymnasium's interface."""
