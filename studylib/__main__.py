from studylib.cli import main

main()
