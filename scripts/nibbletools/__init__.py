"""The tools that read nibblebench's results. They share nothing with the program but its JSON."""
