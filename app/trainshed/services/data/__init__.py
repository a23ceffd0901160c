"""Internal. What jobs read: uploaded and imported datafiles, and the datasets made of them."""
