from tempolab.apps.recall import main

if __name__ == "__main__":
    main()
