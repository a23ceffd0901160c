"""Container images: pulling them with skopeo, unpacking them with umoci, and adding to them."""
