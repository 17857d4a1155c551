import multiprocessing
import subprocess

with multiprocessing.Pool(2) as pool:
    print(pool.map(sum, [range(500000)] * 8))
    pool.close()
    pool.join()
print(subprocess.check_output(["wc", "words.txt"]))
