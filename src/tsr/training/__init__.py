"""The Lightning module, its datamodule, and what steers them."""
