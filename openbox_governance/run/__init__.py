"""The kernel: runs, activities and the gate. It knows no runtime."""
