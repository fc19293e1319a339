"""Find, recognise, read and write the formats that models are saved in."""
