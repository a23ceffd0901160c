"""Internal. Operators' commands, which start the service's processes or work on its stores."""
