---
argument_specs:
  main:
    short_description: Load-test the deployed endpoint
    description:
      - Runs C(vllm bench serve) on the host, and brings back JSON and a page with plots.
    options:
      benchmark_contexts:
        description: Prompt lengths in tokens. Those that the model cannot hold are skipped.
        type: list
        elements: int
        default: [1024, 8192, 32768]
      benchmark_concurrencies:
        description: Numbers of simultaneous clients.
        type: list
        elements: int
        default: [1, 8, 32]
      benchmark_output_tokens:
        description: Tokens to generate for each request.
        type: int
        default: 256
      benchmark_requests_per_client:
        description: Requests that each client sends, one after another.
        type: int
        default: 4
      benchmark_kernels:
        description: Also time the attention kernels beside their peers. The service is stopped for that, and proved again.
        type: bool
        default: false
      benchmark_folder:
        description: Where HOST.json and HOST.html go, on the controller.
        type: str
        default: benchmark-results
