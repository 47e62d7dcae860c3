---
argument_specs:
  main:
    short_description: Put nginx with keys and TLS in front of vLLM
    description:
      - Runs the distribution's nginx as an instance of its own.
      - Sets C(gateway_url), the base URL for OpenAI clients.
    options:
      glmserve_spec:
        description: From the role C(spec). A role that runs alone makes its own.
        type: dict
      gateway_address:
        description: The IP address to listen on. Any but loopback gets TLS.
        type: str
        default: 127.0.0.1
      gateway_port:
        description: The port to listen on.
        type: int
        default: 8000
      gateway_names:
        description: The names and addresses in a generated certificate. By default those in the inventory.
        type: list
        elements: str
      # Raw, because Ansible would print a value that does not fit it.
      gateway_api_keys:
        description: A list of the clients' keys. If it is empty, one is generated in /etc/glmserve/api_key.
        type: raw
        default: []
      gateway_rotate_key:
        description: Replace the generated key in this run. Pass it with `-e`.
        type: bool
        default: false
      gateway_tls_certificate:
        description: Your certificate chain's path on the host. By default a self-signed one is generated.
        type: str
        default: ""
      gateway_tls_key:
        description: Its private key's path on the host.
        type: str
        default: ""
      gateway_max_body_mib:
        description: The largest request, in MiB. A prompt of a million tokens takes 4 to 12.
        type: int
        default: 32
      gateway_timeout:
        description: Seconds of silence from vLLM after which a request is given up.
        type: int
        default: 3600
      gateway_routes:
        description: The paths that clients may call.
        type: list
        elements: str
        default:
          - /v1/models
          - /v1/completions
          - /v1/chat/completions
          - /v1/responses
          - /v1/messages
          - /v1/messages/count_tokens
          - /tokenize
          - /detokenize
  uninstall:
    short_description: Remove the gateway
    description:
      - The nginx package stays.
