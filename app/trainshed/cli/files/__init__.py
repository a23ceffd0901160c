"""Internal. Local files: packing and uploading folders, and receiving a job's results."""
