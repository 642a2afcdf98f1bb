"""The loop IR that the CPU and CUDA backends share, and the passes from a core graph to it.

storage -> stages -> overwrite -> fusion -> listing
"""
