"""What `qyard import` needs for every old system. Each dialect has a reader, named `dump`."""
