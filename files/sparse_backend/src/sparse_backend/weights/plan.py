from sparse_backend.gguf.plan import main

main()
