"""Setting up the hosts of a site, and finding what is wrong with them."""
