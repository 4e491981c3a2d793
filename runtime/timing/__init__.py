"""What a run does about its time: advice on its speed, a profile, and the clips that it can afford."""
