"""The parts of the report. Each function gives one section, or None if it has nothing to show."""
