"""Every feature, through every way in, on inputs that the code was not tuned on."""
