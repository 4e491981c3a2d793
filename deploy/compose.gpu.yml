# Gives the learner a GPU: docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
services:
  head:
    image: joyride:cuda
    build:
      args:
        TORCH_INDEX: https://pypi.org/simple
    environment:
      DEVICE_FLAG: --device cuda  # fails without a usable GPU, where the default would train on the CPU
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
