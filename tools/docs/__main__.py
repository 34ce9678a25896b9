from tools.docs import write

write()
