"""One adapter per runtime. They translate; the rules of governing live in the kernel."""
