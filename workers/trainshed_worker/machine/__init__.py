"""Internal. This machine: its hardware, its disks, and the folders that ranks work in."""
