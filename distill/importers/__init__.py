"""Loading policies, including other libraries' files, without running code from a file."""
