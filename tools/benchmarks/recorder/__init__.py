"""`bench recorder`: the recorder's and scope's effect on the loop, and replay speed and memory."""
