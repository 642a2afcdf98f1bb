"""Renders the shared loop nests as CUDA C++, and runs them through CuPy. It has not been tested on hardware."""
