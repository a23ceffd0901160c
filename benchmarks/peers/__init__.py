"""What Trainshed is compared with. Each `*_program` module runs in a process of its own."""
