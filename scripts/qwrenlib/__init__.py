"""What the scripts share. Only the standard library is used here."""
