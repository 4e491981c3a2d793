"""Networks, policies and TD errors: what actors run and the learner trains."""
