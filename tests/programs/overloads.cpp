// One overload of scale calls the other, and both do work of their own.
void leaf() {
    for (volatile long i = 0; i < 60000000; i = i + 1);
}

void scale(double) { // inner overload
    for (volatile long i = 0; i < 60000000; i = i + 1);
    leaf();
}

void scale(int factor) { // outer overload
    for (volatile long i = 0; i < 60000000; i = i + 1);
    scale(double(factor));
}

int main() {
    scale(2);
}
