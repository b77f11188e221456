"""What only many molecules together can show: the kind of library, its biased ends, its copies."""
