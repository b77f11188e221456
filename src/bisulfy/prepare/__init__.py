"""What is settled before alignment: whose each file and read is."""
