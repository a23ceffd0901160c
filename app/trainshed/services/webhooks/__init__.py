"""Internal. Calls out to users when their work ends. `webhooks` records them and `deliveries` sends them."""
