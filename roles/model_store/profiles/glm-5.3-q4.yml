---
# GLM-5.3 in Unsloth's UD-Q4_K_XL, for eight GPUs of 96 GB. Not run.
extends: glm-5-q4

source:
  repository: unsloth/GLM-5.3-GGUF
  revision: 346b3591c7f28d1a23716f97a065ecf12ec14771
  files: [UD-Q4_K_XL/*.gguf]
  size_gib: 435 # an estimate, from GLM-5.2's build of the same shapes

# The GGUF does not say which layers have an indexer of their own.
config_source:
  repository: zai-org/GLM-5.3
  revision: main

# It cannot stop thinking, and by default thinks for as long as it can.
gate_request:
  chat_template_kwargs: { reasoning_effort: low }
