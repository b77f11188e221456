"""Many result folders and tables of counts to the tables of one `call`."""
