"""Tables as spreadsheets and loggers save them: lists of pictures, and rows of measurements."""
