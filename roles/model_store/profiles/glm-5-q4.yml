---
# GLM-5 in Unsloth's UD-Q4_K_XL, for eight GPUs of 96 GB. Not run with the full model.
source:
  repository: unsloth/GLM-5-GGUF
  revision: main
  files: [UD-Q4_K_XL/*.gguf]
  size_gib: 402

# The GGUF lacks settings that vLLM needs, such as indexer_rope_interleave.
config_source:
  repository: zai-org/GLM-5
  revision: main

serve:
  tensor-parallel-size: 8
  max-model-len: 131072
  tool-call-parser: glm47
  reasoning-parser: glm45
  enable-auto-tool-choice: true

gate_request:
  chat_template_kwargs: { enable_thinking: false }

gate:
  - name: known answer
    chat: What is the capital of France? Answer in one word.
    contains: Paris
  - name: recall beyond top-k
    chat: The door code is 48213. {filler} What is the door code?
    filler: { text: "The grass is green and the sky is blue. ", repeat: 800 }
    contains: "48213"
  - name: streaming
    chat: What is 17 plus 25? Answer in digits.
    contains: "42"
    stream: true
  - name: concurrent requests
    chat: What is the capital of Japan? Answer in one word.
    contains: Tokyo
    concurrency: 8
  - name: tool call
    chat: Use the tool to look up the code of locker 7, then tell me the code.
    tool:
      name: locker_code
      description: Returns the code of a locker.
      parameters:
        type: object
        properties: { locker: { type: integer } }
        required: [locker]
      result: "90517"
    contains: "90517"
