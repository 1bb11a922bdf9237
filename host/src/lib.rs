//! Reads a live or captured machine, or a topology file.
