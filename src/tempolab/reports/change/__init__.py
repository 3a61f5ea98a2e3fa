"""Reports of DR-TANet runs."""
