"""Internal. What joined workers call. `trainshed.control_plane.wire` describes it."""
