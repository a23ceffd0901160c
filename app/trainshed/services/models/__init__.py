"""Internal. Trained models in use: their manifests, and predictions made with them."""
