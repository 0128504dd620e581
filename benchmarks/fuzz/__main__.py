from benchmarks.fuzz.harness import main

if __name__ == "__main__":
    main()
