"""Internal. What each dataset format accepts: files, images and lines."""
