from benchmarks.headline import main

main()
