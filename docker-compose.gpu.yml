# Gives the trainer this machine's NVIDIA GPUs. See docs/containers.md.
services:
  trainer:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
    environment:
      CUDA_VISIBLE_DEVICES:
      NCCL_DEBUG:
      PYTORCH_CUDA_ALLOC_CONF:
    # NCCL and vLLM pass tensors through /dev/shm. This is a ceiling, and reserves nothing.
    shm_size: 16g
    # NCCL pins its buffers in memory.
    ulimits:
      memlock: -1
