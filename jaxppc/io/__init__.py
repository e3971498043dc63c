"""Tables from other programs, and files for them."""
