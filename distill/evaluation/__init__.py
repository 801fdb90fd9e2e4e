"""Playing episodes, comparing a student with its teacher, and checking a teacher."""
