"""Detection: finding and naming every sign in whole scenes."""
