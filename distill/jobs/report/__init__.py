"""The measurements behind `distill report`."""
