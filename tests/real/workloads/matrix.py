import numpy

matrix = numpy.random.default_rng(1).random((200, 200))
print(round(numpy.linalg.svd(matrix @ matrix)[1][0], 4), round(abs(numpy.fft.fft2(matrix)).sum(), 4))
